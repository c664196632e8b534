      - uses: @ACTION@
      - name: Log in to the registry
        env:
          LOGIN: ${{ @USER@ }}
          PASSWORD: ${{ @PASSWORD@ }}
        # A pull request from a fork has no secrets.
        run: test -z "$PASSWORD" || docker login @HOST@ --username "$LOGIN" --password-stdin <<< "$PASSWORD"
