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
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      # List leapp-build and torch there with exact versions: a new version builds everything again.
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with:
          path: .leapp-cache
          key: leapp-${{ runner.os }}-${{ github.sha }}
          restore-keys: leapp-${{ runner.os }}-
      # This also appends build/report.md to the job's summary.
      - run: leapp build --keep-going
      - if: ${{ !cancelled() && github.event_name == 'push' }}
        uses: actions/cache/save@v4
        with:
          path: .leapp-cache
          key: leapp-${{ runner.os }}-${{ github.sha }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: leapp-reports
          path: |
            build/report.html
            build/report.md
            build/junit.xml
      - uses: actions/upload-artifact@v4
        with:
          name: leapp-bundles
          path: build/*/
