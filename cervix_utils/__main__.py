from cervix_utils.cli import main

main()
