from stlkit.cli import main

raise SystemExit(main())
