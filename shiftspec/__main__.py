from shiftspec.cli import main

main(prog_name="shiftspec")
