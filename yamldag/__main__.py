from yamldag.cli import main

main()
