from fumehood.cli import main

raise SystemExit(main())
