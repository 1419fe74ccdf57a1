"""Running the command in this process."""

from typer.testing import CliRunner

from monge.cli import app


def run(*arguments, code=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def distance(*arguments):
    return float(run("distance", *arguments).stdout)


def refusal(*arguments):
    return run(*arguments, code=2).stderr
