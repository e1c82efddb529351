from ev_detectron_cli import main

if __name__ == "__main__":
    main()
