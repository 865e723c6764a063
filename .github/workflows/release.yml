# Publishes a tag such as v0.1.0 to PyPI. It needs no secret: on PyPI, add a trusted publisher with
# this repository, the workflow release.yml and the environment pypi.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # pip clones this checkout.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Build, and run the demo from the installed package
        run: bash .ci/release "$RUNNER_TEMP/release"
      - name: Check that the tag names the package's version
        run: ls "$RUNNER_TEMP/release/dist/keras_ureg-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Test
        run: pip install -e ".[test]" && pytest
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: ${{ runner.temp }}/release/dist

  # A job of its own, so that no dependency's code runs with the right to publish.
  publish:
    needs: build
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
