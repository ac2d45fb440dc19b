"""The credentials that announce themselves with a prefix. Lengths are lenient, since issuers change them."""

from typing import NamedTuple

from catalogctl.lint.secrets.randomness import UUID


class Shape(NamedTuple):
    kind: str
    prefixes: str  # Literal, with spaces between them.
    body: str
    detector: str = ""  # The detect-secrets detector that has the last word, if any.


def _alnum(least: int) -> str:
    return f"[A-Za-z0-9]{{{least},}}"


def _hex(least: int) -> str:
    return f"[0-9a-fA-F]{{{least},}}"


def _url64(least: int) -> str:
    return rf"[\w-]{{{least},}}={{0,2}}"


def _base64(least: int) -> str:
    return rf"[\w+/-]{{{least},}}={{0,2}}"


def _dotted(least: int) -> str:
    return rf"[\w.-]{{{least - 1},}}[\w-]={{0,2}}"


# JSON in base64 seldom has `-` or `_`. Allowing few keeps a long run of `eyJ-` from being read over and over.
_HEADER = r"[A-Za-z0-9]++(?:[_-][A-Za-z0-9]*+){0,8}+={0,2}"

# Of the shapes that fit, the one with the longest prefix wins, and then the first.
SHAPES = (
    # Model providers, and the tools around them.
    Shape("an Anthropic API key", "sk-ant-", _url64(24)),
    Shape("an OpenAI API key", "sk-proj- sk-svcacct- sk-admin- sk-None-", _url64(20)),
    Shape("an OpenAI API key", "sk-", r"[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20}|[A-Za-z0-9]{48}"),
    Shape("a DeepSeek or DashScope API key", "sk-", "[0-9a-f]{32}"),
    Shape("an OpenRouter API key", "sk-or-", _url64(32)),
    Shape("a Langfuse secret key", "sk-lf-", _url64(32)),
    Shape("a secret API key", "sk-", _url64(20)),
    Shape("a Google API key", "AIza", _url64(30)),
    Shape("a Google API key", "AQ.Ab", _url64(36)),
    Shape("a Groq API key", "gsk_", _alnum(32)),
    Shape("an xAI API key", "xai-", _url64(40)),
    Shape("a Hugging Face token", "hf_ api_org_ hf_oauth_", _alnum(30)),
    Shape("a Replicate API token", "r8_", _url64(30)),
    Shape("a Perplexity API key", "pplx-", _alnum(32)),
    Shape("a Fireworks API key", "fw_", _alnum(20)),
    Shape("a Cerebras API key", "csk-", _alnum(32)),
    Shape("an NVIDIA API key", "nvapi-", _url64(40)),
    Shape("an Amazon Bedrock API key", "ABSK bedrock-api-key-", _base64(48)),
    Shape("a Together API key", "tgp_v1_", _url64(32)),
    Shape("a Pinecone API key", "pcsk_ pckey_", _url64(32)),
    Shape("a LangSmith API key", "lsv2_pt_ lsv2_sk_ ls__", _url64(32)),
    Shape("a Voyage API key", "pa-", r"[\w-]{43}"),
    Shape("a Jina API key", "jina_", _url64(40)),
    Shape("a Tavily API key", "tvly-", _url64(24)),
    Shape("a Firecrawl API key", "fc-", "[0-9a-f]{32}"),
    Shape("a LlamaCloud API key", "llx-", _alnum(32)),
    Shape("an Anyscale API key", "esecret_", _alnum(20)),
    Shape("a RunPod API key", "rpa_", _alnum(32)),
    Shape("a Weights & Biases API key", "wandb_v1_", _url64(40)),
    Shape("a Helicone API key", "sk-helicone-", _url64(24)),
    Shape("an E2B API key", "e2b_", _hex(32)),
    Shape("an Apify API token", "apify_api_", _alnum(30)),
    Shape("an ElevenLabs API key", "sk_", "[0-9a-f]{48}"),
    # Clouds and infrastructure.
    Shape("an AWS access key", "AKIA ASIA ABIA ACCA A3T", "[A-Z0-9]{16,17}", "aws.AWSKeyDetector"),
    Shape("an AWS session token", "IQoJb3JpZ2lu FwoGZXIvYXdz FQoGZXIvYXdz", _base64(60)),
    Shape("a Google OAuth token", "ya29.", _dotted(30)),
    Shape("a Google OAuth refresh token", "1//0", _url64(40)),
    Shape("a Google OAuth client secret", "GOCSPX-", _url64(24)),
    Shape("an Alibaba Cloud access key", "LTAI", "[A-Za-z0-9]{12,24}"),
    Shape("a Tencent Cloud access key", "AKID", "[A-Za-z0-9]{32}"),
    Shape("a Yandex Cloud API key", "AQVN", _url64(35)),
    Shape("a DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", _hex(48)),
    Shape("a Cloudflare token", "cfut_ cfat_ cfk_", _alnum(40)),
    Shape("a Databricks token", "dapi dose", r"[0-9a-f]{32}(?:-\d)?"),
    Shape("a Heroku API key", "HRKU-", _url64(32)),
    Shape("a Fly.io token", "fo1_ fm1a_ fm1r_ fm2_", _base64(40)),
    Shape("a Vercel token", "vcp_ vci_ vca_ vcr_ vck_ vercel_blob_rw_", _url64(24)),
    Shape("a Netlify token", "nfp_ nfc_ nfo_ nfu_", _url64(32)),
    Shape("a Render API key", "rnd_", _alnum(24)),
    Shape("a Supabase key", "sbp_ sb_secret_", _url64(24)),
    Shape("a Neon credential", "napi_ npg_", _alnum(12)),
    Shape("a PlanetScale credential", "pscale_tkn_ pscale_pw_ pscale_oauth_", _dotted(32)),
    Shape("an Aiven password", "AVNS_", _url64(16)),
    Shape("a Vault token", "hvs. hvb. hvr.", _url64(24)),
    Shape("a Doppler token", "dp.pt. dp.st. dp.ct. dp.sa. dp.scim. dp.audit.", _dotted(36)),
    Shape("a 1Password service account token", "ops_eyJ", _base64(60)),
    Shape("a Pulumi token", "pul-", _hex(40)),
    Shape("a Tailscale key", "tskey-", _url64(24)),
    Shape("an OpenShift token", "sha256~", r"[\w-]{43}"),
    Shape("an age secret key", "AGE-SECRET-KEY-1", _alnum(50)),
    # Source hosts, CI and package registries.
    Shape("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", r"\w{36,}", "github_token.GitHubTokenDetector"),
    Shape("a GitHub token", "github_pat_", r"\w{36,}"),
    Shape("a GitLab token", "glpat- gldt- glrt- glft- glsoat- glcbt- glptt- glimt- gloas- glagent-", _dotted(20)),
    Shape("a GitLab runner token", "GR1348941", _url64(20), "gitlab_token.GitLabTokenDetector"),
    Shape("an Atlassian token", "ATATT3 ATCTT3", r"[\w=-]{40,}"),
    Shape("a Bitbucket credential", "ATBB BBDC-", _base64(24)),
    Shape("a Sourcegraph token", "sgp_", r"\w{40,}"),
    Shape("a CircleCI token", "CCIPAT_ CCIPRJ_", r"\w{40,}"),
    Shape("a Buildkite token", "bkua_ bkct_", _dotted(40)),
    Shape("a SonarQube token", "squ_ sqp_ sqa_", _hex(40)),
    Shape("an npm token", "npm_", _alnum(30)),
    Shape("a PyPI token", "pypi-", _url64(85), "pypi_token.PypiTokenDetector"),
    Shape("a PyPI token", "pypi-", "Ag" + _url64(40)),
    Shape("a RubyGems API key", "rubygems_", _hex(40)),
    Shape("a NuGet API key", "oy2", "[a-z0-9]{43}"),
    Shape("a crates.io token", "cio", "[A-Za-z0-9]{32}"),
    Shape("a Clojars token", "CLOJARS_", _alnum(48)),
    Shape("a Docker Hub token", "dckr_pat_ dckr_oat_", _url64(24)),
    Shape("an Artifactory token", "AKCp cmVmdGtu", _alnum(48)),
    # Other services.
    Shape("a Slack token", "xoxa- xoxb- xoxo- xoxp- xoxr- xoxs-", _url64(20), "slack.SlackDetector"),
    Shape("a Slack token", "xoxb- xoxp- xoxc- xoxe- xoxe.xoxb- xoxe.xoxp- xapp-", _url64(24)),
    Shape("a Stripe secret key", "sk_live_ rk_live_", _alnum(24), "stripe.StripeDetector"),
    Shape("a Stripe secret key", "sk_test_ rk_test_ sk_prod_ rk_prod_", _alnum(24)),
    Shape("a webhook signing secret", "whsec_", _base64(24)),
    Shape("a Square OAuth secret", "sq0csp-", _url64(43), "square_oauth.SquareOAuthDetector"),
    Shape("a Square access token", "sq0atp-", _url64(22)),
    Shape("a Square or Meta access token", "EAA", r"[\w-]{57,}"),
    Shape("a Braintree access token", "access_token$production$", r"[a-z0-9]{16}\$[0-9a-f]{32}"),
    Shape("a Shopify token", "shpat_ shpca_ shppa_ shpss_", _hex(32)),
    Shape("a Twilio API key", "SK", "[0-9a-f]{32}", "twilio.TwilioKeyDetector"),
    Shape("a SendGrid API key", "SG.", r"[\w-]{22}\.[\w-]{43,}", "sendgrid.SendGridDetector"),
    Shape("a Mailgun API key", "key-", "[0-9a-z]{32}"),
    Shape("a Brevo API key", "xkeysib- xsmtpsib-", _url64(64)),
    Shape("a Resend API key", "re_", "[A-Za-z0-9]{8}_[A-Za-z0-9]{24}"),
    Shape("a Notion token", "ntn_ secret_", _alnum(40)),
    Shape("a Linear API key", "lin_api_ lin_oauth_", _alnum(32)),
    Shape("a Figma token", "figd_ figu_", _url64(32)),
    Shape("a HubSpot token", "pat-na1- pat-na2- pat-eu1-", UUID),
    Shape("a Postman API key", "PMAK-", _url64(48)),
    Shape("a Dropbox token", "sl.", _dotted(100)),
    Shape("a Contentful token", "CFPAT-", _url64(40)),
    Shape("a Typeform token", "tfp_", _dotted(40)),
    Shape("a Mapbox secret token", "sk.eyJ", _dotted(40)),
    Shape("a LaunchDarkly key", "api- sdk-", UUID),
    Shape("an X bearer token", "AAAAAAAAAAAAAAAAAAAAA", "[A-Za-z0-9%]{60,}"),
    Shape("an Adobe client secret", "p8e-", _url64(32)),
    Shape("a Sentry token", "sntrys_ sntryu_", r"[\w+/=]{48,}"),
    Shape("a Grafana token", "glsa_ glc_ eyJrIjoi", _base64(32)),
    Shape("a New Relic key", "NRAK- NRII- NRIQ- NRAA-", _url64(24)),
    Shape("a Dynatrace token", "dt0c01. dt0s01. dt0s02.", _dotted(64)),
    Shape("a PostHog personal API key", "phx_", _alnum(32)),
    Shape("a Prefect API key", "pnu_ pnb_", _alnum(36)),
    Shape("a JSON Web Token", "eyJ", _HEADER + r"\.ey[\w=-]{4,}+\.[\w-]{16,}", "jwt.JwtTokenDetector"),
    Shape("a JSON Web Token", "eyJhbGci eyJ0eXAi eyJraWQi", _HEADER + r"\.[\w-]*+(?:\.[\w-]{16,}){1,3}"),
)
