"""Reading a file into a `Sheet` of typed columns, with no decision about what a column means.

`formats.py`, `statistical.py` and `folders.py` read the files. `cells.py`, `times.py` and
`identifiers.py` parse what people write in cells, and `covariates.py` types a table of patients.
"""
