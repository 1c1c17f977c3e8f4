//! `/metrics`, `/healthz` and `/readyz`.

use super::{Shared, child, lock};
use anyhow::Result;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, Semaphore};

const MAX_CONNECTIONS: usize = 64;
const PATIENCE: Duration = child::PATIENCE.saturating_add(Duration::from_secs(5));
/// However often we are scraped, the node is read at most once in this time.
const FRESH: Duration = Duration::from_millis(500);
/// Longer than the wait for the lock.
const STUCK: Duration = Duration::from_secs(300);

type Answer = (StatusCode, String);
type Cache = Mutex<Option<(Instant, Answer)>>;

pub fn serve(shared: Arc<Shared>, listener: std::net::TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .enable_all()
        .build()?
        .block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
            let cache = Arc::new(Cache::default());
            loop {
                let place = room.clone().acquire_owned().await?;
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(FRESH).await;
                    continue;
                };
                let shared = shared.clone();
                let cache = cache.clone();
                tokio::spawn(async move {
                    let service = service_fn(|request| answer(&shared, &cache, request));
                    let connection = http1::Builder::new()
                        .keep_alive(false)
                        .serve_connection(TokioIo::new(stream), service);
                    _ = tokio::time::timeout(PATIENCE, connection).await;
                    drop(place);
                });
            }
        })
}

async fn answer<B>(
    shared: &Shared,
    cache: &Cache,
    request: hyper::Request<B>,
) -> Result<Response<String>, Infallible> {
    let (status, text) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
        }
        "/metrics" => metrics(cache).await,
        "/healthz" => health(shared, false),
        "/readyz" => health(shared, true),
        _ => (
            StatusCode::NOT_FOUND,
            "there are /metrics, /healthz and /readyz\n".into(),
        ),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(response)
}

async fn metrics(cache: &Cache) -> Answer {
    let mut cache = cache.lock().await;
    if let Some((_, answer)) = cache.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
        return answer.clone();
    }
    let began = Instant::now();
    let report = tokio::task::spawn_blocking(|| child::ask(&["metrics"])).await;
    let answer = match report.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(report) => (
            StatusCode::OK,
            report["metrics"].as_str().unwrap_or_default().into(),
        ),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
    };
    cache.insert((began, answer)).1.clone()
}

/// A restart mends only a stuck agent, so other problems fail readiness alone, which stops a rolling update.
fn health(shared: &Shared, strict: bool) -> Answer {
    let heartbeat = lock(&shared.heartbeat).clone();
    let report = &heartbeat.report;
    let (well, word) = match heartbeat.age() {
        _ if heartbeat.at == 0 => (false, "starting"),
        age if age > STUCK => (false, "stuck"),
        _ if !report.problems.is_empty() => (!strict, "degraded"),
        _ if strict && report.kubernetes == Some(false) => (false, "listing the pods"),
        _ => (true, "ok"),
    };
    let text = [word]
        .into_iter()
        .chain(report.problems.iter().map(String::as_str))
        .map(|line| format!("{line}\n"));
    (
        if well {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        text.collect(),
    )
}
