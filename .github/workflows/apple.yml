name: Apple

on:
  pull_request:
    paths: [.github/workflows/apple.yml, Package.swift, scripts/*-apple, sdk/apple/**, sdk/c/**]
  workflow_dispatch:
    inputs:
      tag:
        description: A new tag to release the Swift package under, such as v1.2.3. Empty releases nothing.
        type: string

permissions:
  contents: read

env:
  TAG: ${{ inputs.tag || 'unreleased' }}

jobs:
  build:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust and the test servers
        run: |
          rustup toolchain install stable --profile minimal
          rustup default stable
          brew install caddy openssl@3
          echo "$(brew --prefix openssl@3)/bin" >>"$GITHUB_PATH"
      - run: scripts/build-apple
      - name: Fill in Package.swift
        run: |
          scripts/release-apple "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$TAG"
          swift package dump-package | grep -F "$(swift package compute-checksum target/apple/Fulmar.xcframework.zip)"
          cp Package.swift target/apple
      - uses: actions/upload-artifact@v4
        with:
          name: apple
          path: |
            target/apple/Fulmar.xcframework.zip
            target/apple/Package.swift
      - name: Run the self-test on a simulator
        run: scripts/try-apple

  # The tag must hold the checksum, so it goes on a commit of its own, and no branch moves.
  release:
    if: inputs.tag
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: apple
      - name: Tag and upload
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit -m "Point the Swift package at $TAG" Package.swift
          git push origin "HEAD:refs/tags/$TAG"
          gh release create "$TAG" --verify-tag --generate-notes Fulmar.xcframework.zip
