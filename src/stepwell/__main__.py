from stepwell._cli import main

main()
