"""`python -m ivy_router`."""

from ivy_router.cli.main import main

if __name__ == "__main__":
    main(prog_name="ivy-router")
