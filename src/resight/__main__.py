"""The entry point of `python -m resight`, which torchrun also uses."""

from resight.cli.main import main

main()
