from monge.cli import app

app(prog_name="monge")
