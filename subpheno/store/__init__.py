"""Every read and write of a study's files."""
