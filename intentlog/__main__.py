from intentlog.cli import main

main()
