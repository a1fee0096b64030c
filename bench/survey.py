"""Times random problems from every kernel family against their floors and the peers. Try --help."""

from surveying.command import main

if __name__ == "__main__":
    raise SystemExit(main())
