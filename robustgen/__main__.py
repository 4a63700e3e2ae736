"""Lets ``python -m robustgen`` and ``torchrun -m robustgen`` run the command line."""

from robustgen.cli import main

if __name__ == "__main__":
    main()
