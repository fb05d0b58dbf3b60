"""Case-control samples for predicting any target, and the features in their time windows."""
