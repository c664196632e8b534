name: sandcast
description: Install sandcast and, given a profile, publish its images, write its deploy configs and check the plan.

inputs:
  profile:
    description: The path of an installation's profile. Without one, sandcast is only installed.
    required: false
  token:
    description: For downloading the release and its attestation.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        REPOSITORY: ${{ github.action_repository }}
      run: '"$GITHUB_ACTION_PATH/.github/install"'
    - if: inputs.profile != ''
      shell: bash
      env:
        PROFILE: ${{ inputs.profile }}
      run: for command in images init plan; do sandcast "$command" --profile "$PROFILE"; done
