"""`python -m subpheno` is the `subpheno` command."""

from subpheno.cli import main

if __name__ == "__main__":
    main()
