name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target:
          - lint test test-without-kernels rehearse
          - test-kernel-builds test-models test-paddlex
          - test-cuda-build
          - check-install check-cpus
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ matrix.target }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.target }}-
      - name: Install the system packages
        run: sudo apt-get update && sudo apt-get install -y ccache fonts-wqy-microhei g++-aarch64-linux-gnu qemu-user
      - name: Choose torch's CPU build
        if: matrix.target != 'test-cuda-build'
        run: echo PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu >> "$GITHUB_ENV"
      - name: Install the CUDA compiler
        if: matrix.target == 'test-cuda-build'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet  # room for a CUDA torch
          wget https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/cuda-keyring_1.1-1_all.deb
          sudo dpkg -i cuda-keyring_1.1-1_all.deb && sudo apt-get update
          sudo apt-get install -y cuda-nvcc-13-0 cuda-cudart-dev-13-0
          echo CUDA_HOME=/usr/local/cuda-13.0 >> "$GITHUB_ENV"
      - run: make ${{ matrix.target }}
