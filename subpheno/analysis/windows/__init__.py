"""How much history does a prediction need, and how far ahead does it work?

The observation window is the stretch of history that a model sees. The prediction window is the
gap between the end of that stretch, which is called the index date, and the diagnosis.
"""
