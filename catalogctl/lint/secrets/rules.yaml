# The rules of the secret scanner. A `kind` completes the sentence "this looks like ...".

# Tokens that start with a known prefix. `body` is a Python pattern for the rest, with lenient lengths, since issuers
# change them. Of the rules that fit a token, the one with the longest prefix wins, and then the first.
prefixed:
  # Model providers, and the tools around them.
  - {kind: an Anthropic API key, prefixes: sk-ant-, body: '[\w-]{24,}={0,2}'}
  - {kind: an OpenAI API key, prefixes: sk-proj- sk-svcacct- sk-admin- sk-None-, body: '[\w-]{20,}={0,2}'}
  - {kind: an OpenAI API key, prefixes: sk-, body: '[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20}|[A-Za-z0-9]{48}'}
  - {kind: a DeepSeek or DashScope API key, prefixes: sk-, body: '[0-9a-f]{32}'}
  - {kind: an OpenRouter API key, prefixes: sk-or-, body: '[\w-]{32,}={0,2}'}
  - {kind: a Langfuse secret key, prefixes: sk-lf-, body: '[\w-]{32,}={0,2}'}
  - {kind: a secret API key, prefixes: sk-, body: '[\w-]{20,}={0,2}'}
  - {kind: a Google API key, prefixes: AIza, body: '[\w-]{30,}={0,2}'}
  - {kind: a Google API key, prefixes: AQ.Ab, body: '[\w-]{36,}={0,2}'}
  - {kind: a Groq API key, prefixes: gsk_, body: '[A-Za-z0-9]{32,}'}
  - {kind: an xAI API key, prefixes: xai-, body: '[\w-]{40,}={0,2}'}
  - {kind: a Hugging Face token, prefixes: hf_ api_org_ hf_oauth_, body: '[A-Za-z0-9]{30,}'}
  - {kind: a Replicate API token, prefixes: r8_, body: '[\w-]{30,}={0,2}'}
  - {kind: a Perplexity API key, prefixes: pplx-, body: '[A-Za-z0-9]{32,}'}
  - {kind: a Fireworks API key, prefixes: fw_, body: '[A-Za-z0-9]{20,}'}
  - {kind: a Cerebras API key, prefixes: csk-, body: '[A-Za-z0-9]{32,}'}
  - {kind: an NVIDIA API key, prefixes: nvapi-, body: '[\w-]{40,}={0,2}'}
  - {kind: an Amazon Bedrock API key, prefixes: ABSK bedrock-api-key-, body: '[\w+/-]{48,}={0,2}'}
  - {kind: a Together API key, prefixes: tgp_v1_, body: '[\w-]{32,}={0,2}'}
  - {kind: a Pinecone API key, prefixes: pcsk_ pckey_, body: '[\w-]{32,}={0,2}'}
  - {kind: a LangSmith API key, prefixes: lsv2_pt_ lsv2_sk_ ls__, body: '[\w-]{32,}={0,2}'}
  - {kind: a Voyage API key, prefixes: pa-, body: '[\w-]{43}'}
  - {kind: a Jina API key, prefixes: jina_, body: '[\w-]{40,}={0,2}'}
  - {kind: a Tavily API key, prefixes: tvly-, body: '[\w-]{24,}={0,2}'}
  - {kind: a Firecrawl API key, prefixes: fc-, body: '[0-9a-f]{32}'}
  - {kind: a LlamaCloud API key, prefixes: llx-, body: '[A-Za-z0-9]{32,}'}
  - {kind: an Anyscale API key, prefixes: esecret_, body: '[A-Za-z0-9]{20,}'}
  - {kind: a RunPod API key, prefixes: rpa_, body: '[A-Za-z0-9]{32,}'}
  - {kind: a Weights & Biases API key, prefixes: wandb_v1_, body: '[\w-]{40,}={0,2}'}
  - {kind: a Helicone API key, prefixes: sk-helicone-, body: '[\w-]{24,}={0,2}'}
  - {kind: an E2B API key, prefixes: e2b_, body: '[0-9a-fA-F]{32,}'}
  - {kind: an Apify API token, prefixes: apify_api_, body: '[A-Za-z0-9]{30,}'}
  - {kind: an ElevenLabs API key, prefixes: sk_, body: '[0-9a-f]{48}'}
  # Clouds and infrastructure.
  - {kind: an AWS access key, prefixes: AKIA ASIA ABIA ACCA A3T, body: '[A-Z0-9]{16,17}'}
  - {kind: an AWS session token, prefixes: IQoJb3JpZ2lu FwoGZXIvYXdz FQoGZXIvYXdz, body: '[\w+/-]{60,}={0,2}'}
  - {kind: a Google OAuth token, prefixes: ya29., body: '[\w.-]{29,}[\w-]={0,2}'}
  - {kind: a Google OAuth refresh token, prefixes: 1//0, body: '[\w-]{40,}={0,2}'}
  - {kind: a Google OAuth client secret, prefixes: GOCSPX-, body: '[\w-]{24,}={0,2}'}
  - {kind: an Alibaba Cloud access key, prefixes: LTAI, body: '[A-Za-z0-9]{12,24}'}
  - {kind: a Tencent Cloud access key, prefixes: AKID, body: '[A-Za-z0-9]{32}'}
  - {kind: a Yandex Cloud API key, prefixes: AQVN, body: '[\w-]{35,}={0,2}'}
  - {kind: a DigitalOcean token, prefixes: dop_v1_ doo_v1_ dor_v1_, body: '[0-9a-fA-F]{48,}'}
  - {kind: a Cloudflare token, prefixes: cfut_ cfat_ cfk_, body: '[A-Za-z0-9]{40,}'}
  - {kind: a Databricks token, prefixes: dapi dose, body: '[0-9a-f]{32}(?:-\d)?'}
  - {kind: a Heroku API key, prefixes: HRKU-, body: '[\w-]{32,}={0,2}'}
  - {kind: a Fly.io token, prefixes: fo1_ fm1a_ fm1r_ fm2_, body: '[\w+/-]{40,}={0,2}'}
  - {kind: a Vercel token, prefixes: vcp_ vci_ vca_ vcr_ vck_ vercel_blob_rw_, body: '[\w-]{24,}={0,2}'}
  - {kind: a Netlify token, prefixes: nfp_ nfc_ nfo_ nfu_, body: '[\w-]{32,}={0,2}'}
  - {kind: a Render API key, prefixes: rnd_, body: '[A-Za-z0-9]{24,}'}
  - {kind: a Supabase key, prefixes: sbp_ sb_secret_, body: '[\w-]{24,}={0,2}'}
  - {kind: a Neon credential, prefixes: napi_ npg_, body: '[A-Za-z0-9]{12,}'}
  - {kind: a PlanetScale credential, prefixes: pscale_tkn_ pscale_pw_ pscale_oauth_, body: '[\w.-]{31,}[\w-]={0,2}'}
  - {kind: an Aiven password, prefixes: AVNS_, body: '[\w-]{16,}={0,2}'}
  - {kind: a Vault token, prefixes: hvs. hvb. hvr., body: '[\w-]{24,}={0,2}'}
  - {kind: a Doppler token, prefixes: dp.pt. dp.st. dp.ct. dp.sa. dp.scim. dp.audit., body: '[\w.-]{35,}[\w-]={0,2}'}
  - {kind: a 1Password service account token, prefixes: ops_eyJ, body: '[\w+/-]{60,}={0,2}'}
  - {kind: a Pulumi token, prefixes: pul-, body: '[0-9a-fA-F]{40,}'}
  - {kind: a Tailscale key, prefixes: tskey-, body: '[\w-]{24,}={0,2}'}
  - {kind: an OpenShift token, prefixes: sha256~, body: '[\w-]{43}'}
  - {kind: an age secret key, prefixes: AGE-SECRET-KEY-1, body: '[A-Za-z0-9]{50,}'}
  # Source hosts, CI and package registries.
  - {kind: a GitHub token, prefixes: ghp_ gho_ ghu_ ghs_ ghr_, body: '\w{36,}'}
  - {kind: a GitHub token, prefixes: github_pat_, body: '\w{36,}'}
  - kind: a GitLab token
    prefixes: glpat- gldt- glrt- glft- glsoat- glcbt- glptt- glimt- gloas- glagent-
    body: '[\w.-]{19,}[\w-]={0,2}'
  - {kind: a GitLab runner token, prefixes: GR1348941, body: '[\w-]{20,}={0,2}'}
  - {kind: an Atlassian token, prefixes: ATATT3 ATCTT3, body: '[\w=-]{40,}'}
  - {kind: a Bitbucket credential, prefixes: ATBB BBDC-, body: '[\w+/-]{24,}={0,2}'}
  - {kind: a Sourcegraph token, prefixes: sgp_, body: '\w{40,}'}
  - {kind: a CircleCI token, prefixes: CCIPAT_ CCIPRJ_, body: '\w{40,}'}
  - {kind: a Buildkite token, prefixes: bkua_ bkct_, body: '[\w.-]{39,}[\w-]={0,2}'}
  - {kind: a SonarQube token, prefixes: squ_ sqp_ sqa_, body: '[0-9a-fA-F]{40,}'}
  - {kind: an npm token, prefixes: npm_, body: '[A-Za-z0-9]{30,}'}
  - {kind: a PyPI token, prefixes: pypi-, body: 'Ag[\w-]{40,}={0,2}'}
  - {kind: a RubyGems API key, prefixes: rubygems_, body: '[0-9a-fA-F]{40,}'}
  - {kind: a NuGet API key, prefixes: oy2, body: '[a-z0-9]{43}'}
  - {kind: a crates.io token, prefixes: cio, body: '[A-Za-z0-9]{32}'}
  - {kind: a Clojars token, prefixes: CLOJARS_, body: '[A-Za-z0-9]{48,}'}
  - {kind: a Docker Hub token, prefixes: dckr_pat_ dckr_oat_, body: '[\w-]{24,}={0,2}'}
  - {kind: an Artifactory token, prefixes: AKCp cmVmdGtu, body: '[A-Za-z0-9]{48,}'}
  # Other services.
  - kind: a Slack token
    prefixes: xoxa- xoxb- xoxo- xoxp- xoxr- xoxs-
    body: '(?=(?:\d++-)++[A-Za-z0-9])[\w-]{20,}={0,2}'
  - {kind: a Slack token, prefixes: xoxb- xoxp- xoxc- xoxe- xoxe.xoxb- xoxe.xoxp- xapp-, body: '[\w-]{24,}={0,2}'}
  - {kind: a Stripe secret key, prefixes: sk_live_ rk_live_, body: '[A-Za-z0-9]{24,}'}
  - {kind: a Stripe secret key, prefixes: sk_test_ rk_test_ sk_prod_ rk_prod_, body: '[A-Za-z0-9]{24,}'}
  - {kind: a webhook signing secret, prefixes: whsec_, body: '[\w+/-]{24,}={0,2}'}
  - {kind: a Square OAuth secret, prefixes: sq0csp-, body: '[\w-]{43,}={0,2}'}
  - {kind: a Square access token, prefixes: sq0atp-, body: '[\w-]{22,}={0,2}'}
  - {kind: a Square or Meta access token, prefixes: EAA, body: '[\w-]{57,}'}
  - {kind: a Braintree access token, prefixes: access_token$production$, body: '[a-z0-9]{16}\$[0-9a-f]{32}'}
  - {kind: a Shopify token, prefixes: shpat_ shpca_ shppa_ shpss_, body: '[0-9a-fA-F]{32,}'}
  - {kind: a Twilio API key, prefixes: SK, body: '[0-9a-f]{32}'}
  - {kind: a SendGrid API key, prefixes: SG., body: '[\w-]{22}\.[\w-]{43,}'}
  - {kind: a Mailgun API key, prefixes: key-, body: '[0-9a-z]{32}'}
  - {kind: a Brevo API key, prefixes: xkeysib- xsmtpsib-, body: '[\w-]{64,}={0,2}'}
  - {kind: a Resend API key, prefixes: re_, body: '[A-Za-z0-9]{8}_[A-Za-z0-9]{24}'}
  - {kind: a Notion token, prefixes: ntn_ secret_, body: '[A-Za-z0-9]{40,}'}
  - {kind: a Linear API key, prefixes: lin_api_ lin_oauth_, body: '[A-Za-z0-9]{32,}'}
  - {kind: a Figma token, prefixes: figd_ figu_, body: '[\w-]{32,}={0,2}'}
  - kind: a HubSpot token
    prefixes: pat-na1- pat-na2- pat-eu1-
    body: '[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}'
  - {kind: a Postman API key, prefixes: PMAK-, body: '[\w-]{48,}={0,2}'}
  - {kind: a Dropbox token, prefixes: sl., body: '[\w.-]{99,}[\w-]={0,2}'}
  - {kind: a Contentful token, prefixes: CFPAT-, body: '[\w-]{40,}={0,2}'}
  - {kind: a Typeform token, prefixes: tfp_, body: '[\w.-]{39,}[\w-]={0,2}'}
  - {kind: a Mapbox secret token, prefixes: sk.eyJ, body: '[\w.-]{39,}[\w-]={0,2}'}
  - {kind: a LaunchDarkly key, prefixes: api- sdk-, body: '[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}'}
  - {kind: an X bearer token, prefixes: AAAAAAAAAAAAAAAAAAAAA, body: '[A-Za-z0-9%]{60,}'}
  - {kind: an Adobe client secret, prefixes: p8e-, body: '[\w-]{32,}={0,2}'}
  - {kind: a Sentry token, prefixes: sntrys_ sntryu_, body: '[\w+/=]{48,}'}
  - {kind: a Grafana token, prefixes: glsa_ glc_ eyJrIjoi, body: '[\w+/-]{32,}={0,2}'}
  - {kind: a New Relic key, prefixes: NRAK- NRII- NRIQ- NRAA-, body: '[\w-]{24,}={0,2}'}
  - {kind: a Dynatrace token, prefixes: dt0c01. dt0s01. dt0s02., body: '[\w.-]{63,}[\w-]={0,2}'}
  - {kind: a PostHog personal API key, prefixes: phx_, body: '[A-Za-z0-9]{32,}'}
  - {kind: a Prefect API key, prefixes: pnu_ pnb_, body: '[A-Za-z0-9]{36,}'}
  # JSON in base64 seldom has `-` or `_`. Allowing few keeps a long run of `eyJ-` from being read over and over.
  - kind: a JSON Web Token
    prefixes: eyJ
    body: '[A-Za-z0-9]++(?:[_-][A-Za-z0-9]*+){0,8}+={0,2}\.ey[\w=-]{4,}+\.[\w-]{16,}'
  - kind: a JSON Web Token
    prefixes: eyJhbGci eyJ0eXAi eyJraWQi
    body: '[A-Za-z0-9]++(?:[_-][A-Za-z0-9]*+){0,8}+={0,2}\.[\w-]*+(?:\.[\w-]{16,}){1,3}'

# Credentials that are known by a marker inside them, or by the URL or header that carries them. Both RE2 and Python
# read `marker`. `pattern` is a Python pattern that contains the marker, and its one group is the credential.
# `check` says how a real value is told from a placeholder: `random` (the default), `random-last-segment` of a path,
# or `basic-auth` for USER:PASSWORD in base64.
marked:
  - kind: an Azure key
    marker: 'JQQJ99'
    pattern: '([A-Za-z0-9]{52}JQQJ99[A-Za-z0-9]{18,30}={0,2})'
  - kind: an Azure client secret
    marker: '\dQ~[\w~.-]{30,}'
    pattern: '([\w~.-]{3}\dQ~[\w~.-]{30,33}[\w~-])'
  - kind: an Azure storage key
    marker: 'AccountKey='
    pattern: 'AccountKey=([A-Za-z0-9+/]{86}==)'
  - kind: a signature that opens a URL
    marker: '[?&;](?:sig|X-Amz-Signature)='
    pattern: '(?:sig|Signature)=([\w%+/=-]{40,})'
  - kind: a Terraform token
    marker: '\.atlasv1\.'
    pattern: '([A-Za-z0-9]{14}\.atlasv1\.[\w=-]{50,})'
  - kind: an Airtable token
    marker: 'pat[A-Za-z0-9]{14}\.[0-9a-f]'
    pattern: '(pat[A-Za-z0-9]{14}\.[0-9a-f]{64})'
  - kind: a Mailchimp API key
    marker: '[0-9a-f]{4}-us\d'
    pattern: '([0-9a-f]{32}-us\d\d?)'
  - kind: a Telegram bot token
    marker: '\d{8}:[\w-]{8}'
    pattern: '(?:bot)?(\d{8,10}:[\w-]{34,36})'
  - kind: a Discord bot token
    marker: '\w{6}[A-Z0-9wxyzg]\.[\w-]{6}\.[\w-]{8}'
    pattern: '([MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,40})'
  - kind: a fal API key
    marker: '-[0-9a-f]{12}:[0-9a-f]'
    pattern: '([0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}:[0-9a-f]{32})'
  - kind: a Slack webhook
    marker: 'hooks\.slack\.com/'
    pattern: 'hooks\.slack\.com/(?:services|workflows|triggers)/((?:[A-Z0-9]+/){2,3}[A-Za-z0-9]{20,})'
    check: random-last-segment
  - kind: a Discord webhook
    marker: '/api/webhooks/'
    pattern: 'discord(?:app)?\.com/api/webhooks/\d+/([\w-]{40,})'
  - kind: a Teams webhook
    marker: '/IncomingWebhook/'
    pattern: 'IncomingWebhook/([0-9a-f]{32}/[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}(?:/[\w-]+)?)'
  - kind: basic authentication credentials
    marker: '[Bb]asic [A-Za-z0-9+/]{8}'
    pattern: '[Bb]asic ([A-Za-z0-9+/]{8,}={0,2})'
    check: basic-auth
  - kind: basic authentication credentials
    marker: 'auth["'' ]*[:=]["'' ]*[A-Za-z0-9+/]{12}'
    pattern: 'auth["'' ]{0,3}[:=]["'' ]{0,4}([A-Za-z0-9+/]{12,}={0,2})'
    check: basic-auth

# The detectors of detect-secrets, by module and class. `keyword` and `selector` are RE2 patterns. In a text that has
# the keyword, the detector is shown each stretch that the selector matches. A keyword must be short, since all are
# searched for in every text. A selector must end where the credential does, or one delimiter later.
# docs/reference/secrets.md lists the detectors that are left out, and why.
detect_secrets:
  - detector: artifactory.ArtifactoryDetector
    kind: an Artifactory token
    keyword: 'AKC|AP[0-9A-F]'
    selector: '(?:^|[\s=:"])(?:AKC[A-Za-z0-9]{20,}|AP[0-9A-F][A-Za-z0-9]{20,28})(?:[\s"]|$)'
  - detector: aws.AWSKeyDetector
    kind: an AWS access key
    keyword: 'A3T|ABIA|ACCA|AKIA|ASIA|(?i:aws)'
    selector: '(?:A3T|ABIA|ACCA|AKIA|ASIA)[0-9A-Z]{16,}|(?i:aws[^\s"'']{0,20}(?:key|pw|pass|token))[^\n"'']{0,26}["''][A-Za-z0-9/+]{20,}["'']'
  - detector: azure_storage_key.AzureStorageKeyDetector
    kind: an Azure storage key
    keyword: 'AccountKey='
    selector: 'AccountKey=[A-Za-z0-9+/=]+'
  - detector: basic_auth.BasicAuthDetector
    kind: a password in a URL
    keyword: '[^\s:/@]@'
    selector: '://[^\s:/@]+:[^\s:/@]+@'
  - detector: cloudant.CloudantDetector
    kind: a Cloudant credential
    keyword: '(?i)\bcl(?:ou(?:dant)?)?[_-]?(?:api|key|pw|pass|token)'
    selector: '(?i)\bcl(?:ou(?:dant)?)?[_-]?(?:api)?(?:key|pwd?|pass(?:word)?|token)["''\]]* *[:=>]* *["'']?[\w-]+'
  - detector: discord.DiscordBotTokenDetector
    kind: a Discord bot token
    keyword: '\w\.[\w-]{6}\.'
    selector: '[MNO][\w-]{23,}\.[\w-]{6}\.[\w-]+'
  - detector: github_token.GitHubTokenDetector
    kind: a GitHub token
    keyword: 'gh[pousr]_'
    selector: 'gh[pousr]_\w+'
  - detector: gitlab_token.GitLabTokenDetector
    kind: a GitLab token
    keyword: 'gl(?:pat|dt|ft|soat|rt|cbt|imt|ptt|agent|oas)-|GR1348941'
    selector: '(?:gl(?:pat|dt|ft|soat|rt|cbt|imt|ptt|agent|oas)-|GR1348941)[\w-]+'
  - detector: ibm_cloud_iam.IbmCloudIamDetector
    kind: an IBM Cloud API key
    keyword: '(?i)(?:ibm|cloud|iam)[_-]?(?:api|key|pw|pass|token)'
    selector: '(?i)\b(?:(?:ibm|cloud|iam)[_-]?)+(?:api)?[_-]?(?:key|pwd|pass(?:word)?|token)["''\]]* *[:=>]* *["'']?[\w-]+'
  - detector: ibm_cos_hmac.IbmCosHmacDetector
    kind: an IBM Cloud Object Storage key
    keyword: '(?i)cos[_-]?(?:hmac|secret)'
    selector: '(?i)\b(?:ibm)?[_-]?cos[_-]?(?:hmac)?[_-]?secret[_-]?(?:access)?[_-]?key["''\]]* *[:=>]* *["'']?[\w-]+'
  - detector: jwt.JwtTokenDetector
    kind: a JSON Web Token
    keyword: 'eyJ'
    selector: 'eyJ[\w=-]+\.[\w=-]+\.[\w=-]+'
  - detector: mailchimp.MailchimpDetector
    kind: a Mailchimp API key
    keyword: '-us\d'
    selector: '[0-9a-z]+-us\d+'
  - detector: npm.NpmDetector
    kind: an npm token
    keyword: ':_authToken='
    selector: '//\S+/:_authToken= *[\w-]+'
  - detector: openai.OpenAIDetector
    kind: an OpenAI API key
    keyword: 'T3BlbkFJ'
    selector: 'sk-[\w-]+T3BlbkFJ[\w-]+'
  - detector: private_key.PrivateKeyDetector
    kind: a private key
    keyword: 'PRIVATE KEY'
    selector: 'BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)? ?-+(?:[^-]{0,8}[A-Za-z0-9+/=]{32,})+'
  - detector: pypi_token.PypiTokenDetector
    kind: a PyPI token
    keyword: 'pypi-Ag'
    selector: 'pypi-Ag[\w-]+'
  - detector: sendgrid.SendGridDetector
    kind: a SendGrid API key
    keyword: 'SG\.'
    selector: 'SG\.[\w-]+\.[\w-]+'
  - detector: slack.SlackDetector
    kind: a Slack token
    keyword: 'xox[abposr]-|hooks\.slack'
    selector: '(?i)xox[abposr]-[\w-]+|https://hooks\.slack\.com/services/[\w/]+'
  - detector: softlayer.SoftlayerDetector
    kind: a SoftLayer credential
    keyword: '(?i)softlayer|\bsl[_-]?(?:api|key|pw|pass|token)'
    selector: '(?i)\b(?:softlayer|sl)[_-]?(?:api)?[_-]?(?:key|pwd|pass(?:word)?|token)["''\]]* *[:=>]* *["'']?[\w-]+|https?://api\.softlayer\.com/soap/[\w./]+\w'
  - detector: square_oauth.SquareOAuthDetector
    kind: a Square OAuth secret
    keyword: 'sq0csp-'
    selector: 'sq0csp-[\w-]+'
  - detector: stripe.StripeDetector
    kind: a Stripe secret key
    keyword: 'k_live_'
    selector: '[rs]k_live_\w+'
  - detector: telegram_token.TelegramBotTokenDetector
    kind: a Telegram bot token
    keyword: '\d:AA'
    selector: '\d{8,}:AA[\w-]+'
  # The detector also knows account ids, which start with AC and are not secret.
  - detector: twilio.TwilioKeyDetector
    kind: a Twilio API key
    keyword: 'SK[a-z0-9]'
    selector: 'SK[a-z0-9]{32,}'
