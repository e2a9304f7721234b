"""`python -m ferrum_numba`."""

from ferrum_numba.cli import main

if __name__ == "__main__":
    main()
