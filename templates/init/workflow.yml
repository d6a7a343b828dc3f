name: leapp

on:
  push:
    branches: [main, master]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    env:
      LEAPP_CACHE: ${{ github.workspace }}/.leapp-cache
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      # Pin torch there, and `leapp-build @ git+URL@COMMIT` or the path of its wheel: it is not on PyPI.
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v5
        with:
          path: .leapp-cache
          key: leapp-${{ runner.os }}-${{ github.sha }}
          restore-keys: leapp-${{ runner.os }}-
      # This also appends build/report.md to the job's summary.
      - run: leapp build --keep-going
      - if: ${{ !cancelled() && github.event_name == 'push' }}
        uses: actions/cache/save@v5
        with:
          path: .leapp-cache
          key: leapp-${{ runner.os }}-${{ github.sha }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: leapp-reports
          path: |
            build/report.html
            build/report.md
            build/junit.xml
      - uses: actions/upload-artifact@v7
        with:
          name: leapp-bundles
          path: build/*/
