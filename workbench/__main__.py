"""`python -m workbench`, which is the same as `encoderguard`."""

from workbench.cli import main

if __name__ == "__main__":
    main()
