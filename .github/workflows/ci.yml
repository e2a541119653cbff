name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.stages }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        stages:
          - lint fuzz
          - test demo test-install
          - test-sanitize stress-sanitize
          - stress-short test-systemd
          - test-guest
    steps:
      - uses: actions/checkout@v4
      # A bare Debian 12 also proves the package list. The sandbox needs real root, and the
      # sampler needs the host's process ids and cgroup tree. The volume gives the workspaces
      # in /tmp a real file system, as a user's have.
      - name: Run the stages on Debian 12
        env:
          STAGES: ${{ matrix.stages }}
        run: >
          docker run --rm --privileged --pid host --cgroupns host
          --volume "$PWD:/checkout:ro" --volume /tmp --env STAGES debian:12
          bash -c 'apt-get -qq update && apt-get -qq install --yes make >/dev/null &&
          cp -R /checkout /root/sandglass && /root/sandglass/.ci/run $STAGES'
