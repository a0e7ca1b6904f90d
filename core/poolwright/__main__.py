from poolwright._cli import main

main()
