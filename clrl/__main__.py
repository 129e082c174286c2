from clrl.cli.main import main

main()
