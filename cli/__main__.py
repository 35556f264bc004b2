from strokewise.cli.main import main

main(prog_name="strokewise")
