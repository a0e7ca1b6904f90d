"""The command line."""


def main() -> None:
    from poolwright._cli.app import app

    app(prog_name="poolwright")
