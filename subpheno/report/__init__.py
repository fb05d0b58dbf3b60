"""Tables in, a page out. Nothing here computes a statistic."""
