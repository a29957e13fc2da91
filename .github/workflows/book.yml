# Publishing needs Settings > Pages > Source set to "GitHub Actions".
name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The oldest, and the newest for which every dependency has a wheel. Not "3.x": onnxruntime
        # follows a new Python months later.
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run
        env:
          PIP_NO_CACHE_DIR: "1" # PyTorch's wheels would otherwise fill the runner's disk twice
      # Chapter 19 would fall back on trucks, so the hands must arrive or the job fails.
      - run: .venv/bin/python -c 'import stlkit; print(stlkit.load_images("sign_digits"))'
        if: matrix.python == '3.11'
      # Chapter 12 shows the real cars if they arrive, and says that it shows trucks if not.
      - run: .venv/bin/python -c 'import stlkit; print(stlkit.load_images("cars3d"))'
        if: matrix.python == '3.11'
        continue-on-error: true
      - run: make book
        if: matrix.python == '3.11'
      - uses: actions/upload-pages-artifact@v5
        if: matrix.python == '3.11'
        with:
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
