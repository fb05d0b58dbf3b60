"""Patient subphenotypes from clinical time series, by deep consensus clustering."""

__version__ = "0.1.0"
