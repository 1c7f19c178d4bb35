# Builds the Android release files with the NDK, and runs the demo's self-test on emulators.
name: Android

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  android:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        api: [21, 35]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: 21
      - uses: gradle/actions/setup-gradle@v4
        with:
          gradle-version: 9.3.1
      - name: Build the release files
        run: |
          rustup default 1.93.1
          rustup target add aarch64-linux-android armv7-linux-androideabi x86_64-linux-android
          scripts/build-android "$ANDROID_NDK_HOME"
          wc -c target/aar/jni/*/*.so
      - uses: actions/upload-artifact@v4
        if: matrix.api == 35
        with:
          name: fulmar-android
          path: target/aar
          if-no-files-found: error
      - name: Let the emulator use KVM
        run: sudo chmod a+rw /dev/kvm
      - name: Run the self-test
        uses: reactivecircus/android-emulator-runner@v2
        with:
          api-level: ${{ matrix.api }}
          arch: x86_64
          script: scripts/self-test-android "$ANDROID_NDK_HOME"
