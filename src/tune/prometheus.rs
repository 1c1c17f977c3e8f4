//! Range queries to Prometheus. No message from here holds a secret.

use crate::policy::tuning::Settings;
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use serde_json::Value;
use std::path::Path;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

/// Four time constants of the average.
const RANGE_SECONDS: u64 = 120;
const STEP_SECONDS: u64 = 5;

pub struct Prometheus {
    url: String,
    agent: ureq::Agent,
    authorization: Option<String>,
    secrets: Vec<String>,
}

fn secret(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("read {}", path.display()))?;
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    ensure!(
        !text.is_empty() && !text.contains(char::is_control),
        "{} must hold one line",
        path.display()
    );
    Ok(text.into())
}

impl Prometheus {
    pub fn new(settings: &Settings) -> Result<Self> {
        let url = settings
            .prometheus
            .clone()
            .context("the policy has no `tune.prometheus`; add one, or use --input")?;
        // The provider that the Kubernetes client uses, so that the binary holds only one.
        let provider = std::sync::Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        if let Some(path) = &settings.ca_file {
            let pem = std::fs::read(path).with_context(|| format!("read {}", path.display()))?;
            let roots: Vec<_> = parse_pem(&pem)
                .flatten()
                .filter_map(|it| {
                    if let PemItem::Certificate(it) = it {
                        Some(it)
                    } else {
                        None
                    }
                })
                .collect();
            ensure!(
                !roots.is_empty(),
                "{} holds no PEM certificate",
                path.display()
            );
            tls = tls.root_certs(RootCerts::new_with_certs(&roots));
        }
        let mut secrets = Vec::new();
        let mut authorization = None;
        if let Some(path) = &settings.bearer_token_file {
            secrets.push(secret(path)?.trim().to_owned());
            authorization = Some(format!("Bearer {}", secrets[0]));
        } else if let Some((user, path)) = &settings.basic {
            let password = secret(path)?;
            secrets = vec![
                base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")),
                password,
            ];
            authorization = Some(format!("Basic {}", secrets[0]));
        }
        // A redirect or a proxy would be somewhere that the policy did not name.
        let config = ureq::Agent::config_builder()
            .max_redirects(0)
            .proxy(None)
            .http_status_as_error(false);
        let agent = config
            .timeout_global(Some(settings.timeout))
            .tls_config(tls.build())
            .build()
            .into();
        Ok(Self {
            url,
            agent,
            authorization,
            secrets,
        })
    }

    /// Times and values of the one series that the query gives.
    pub fn samples(&self, query: &str, now: u64) -> Result<Vec<(f64, f64)>> {
        let hide = |text: String| {
            self.secrets
                .iter()
                .fold(text, |text, secret| text.replace(secret, "[secret]"))
        };
        self.ask(query, now)
            .map_err(|error| anyhow!("{}: {:.400}", self.url, hide(format!("{error:#}"))))
    }

    fn ask(&self, query: &str, now: u64) -> Result<Vec<(f64, f64)>> {
        let [start, end] = [now.saturating_sub(RANGE_SECONDS * 1000), now]
            .map(|time| format!("{:.3}", time as f64 / 1e3));
        let mut request = self.agent.get(format!("{}/api/v1/query_range", self.url));
        request = request
            .query("query", query)
            .query("start", start)
            .query("end", end)
            .query("step", STEP_SECONDS.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call()?;
        let status = response.status();
        let body = response.body_mut().read_to_string()?;
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        if !status.is_success() || answer["status"] != "success" {
            bail!(
                "it answered {status}: {}",
                answer["error"].as_str().unwrap_or("not as Prometheus does")
            );
        }
        if let Some(warning) = answer["warnings"].get(0) {
            bail!("its answer may be partial: {warning}");
        }
        let series = answer["data"]["result"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        ensure!(!series.is_empty(), "the query has an empty result");
        ensure!(
            series.len() == 1,
            "the query gives {} series; make it give one",
            series.len()
        );
        let samples = super::input::samples(&series[0]["values"])?;
        let fresh = samples
            .last()
            .is_some_and(|(time, _)| now as f64 / 1e3 - time < 60.0);
        ensure!(fresh, "the query's series has ended");
        Ok(samples)
    }
}
