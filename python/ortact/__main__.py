from ortact.cli import main

raise SystemExit(main())
