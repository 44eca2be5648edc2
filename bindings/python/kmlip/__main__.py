"""`python -m kmlip` is the `kmlip` command."""

from kmlip._command import main

if __name__ == "__main__":
    main()
