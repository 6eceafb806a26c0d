//! The read-only HTTP server, which serves the page, the JSON that the page draws, and the metrics.

mod metrics;
pub(crate) mod series;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use self::series::Series;
use crate::counters::Counters;
use crate::database::Database;
use crate::error::Error;
use crate::status::Status;
use crate::time::Utc;

/// The most connections that are served at once. Further clients wait in the listen queue.
const MAX_CONNECTIONS: usize = 64;
/// The time after which a connection is closed, whatever the client does. Each connection carries
/// one request.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 32 * 1024;

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// The page's static files, each with its URL path and content type.
const FILES: &[(&str, &str, &str)] = &[
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../page/index.html"),
    ),
    (
        "/page.css",
        "text/css; charset=utf-8",
        include_str!("../../page/page.css"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("../../page/icon.svg"),
    ),
    ("/page.js", SCRIPT, include_str!("../../page/page.js")),
    ("/parts.js", SCRIPT, include_str!("../../page/parts.js")),
    ("/clock.js", SCRIPT, include_str!("../../page/clock.js")),
    ("/gateway.js", SCRIPT, include_str!("../../page/gateway.js")),
    ("/plot.js", SCRIPT, include_str!("../../page/plot.js")),
];

/// The state that all connections share.
pub(crate) struct Server {
    /// The connection for queries. They run one at a time, so that no number of clients can starve
    /// the writer.
    database: Arc<Mutex<Database>>,
    counters: Arc<Counters>,
}

impl Server {
    pub(crate) fn new(database: Database, counters: Arc<Counters>) -> Self {
        Self {
            database: Arc::new(Mutex::new(database)),
            counters,
        }
    }

    pub(crate) async fn serve(self, listener: TcpListener) {
        let server = Arc::new(self);
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let server = server.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| {
                    let (request, _body) = request.into_parts();
                    let server = &server;
                    async move {
                        Ok::<_, Infallible>(
                            server.answer(&request.method, request.uri.path()).await,
                        )
                    }
                });
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .keep_alive(false)
                    .max_buf_size(MAX_HEADER_BYTES)
                    .serve_connection(TokioIo::new(stream), service);
                // Errors are ignored, since a client that misbehaves or disconnects affects only
                // itself.
                let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
                drop(permit);
            });
        }
    }

    async fn answer(&self, method: &Method, path: &str) -> Response<String> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            return reply(
                StatusCode::METHOD_NOT_ALLOWED,
                TEXT,
                "only GET and HEAD\n".into(),
            );
        }
        if let Some((_, kind, body)) = FILES.iter().find(|(name, ..)| *name == path) {
            return reply(StatusCode::OK, kind, (*body).into());
        }
        let database = self.database.clone().lock_owned().await;
        let (path, counters) = (path.to_owned(), self.counters.clone());
        let failure =
            match tokio::task::spawn_blocking(move || query(&database, &counters, &path)).await {
                Ok(Ok(response)) => return response,
                Ok(Err(error)) => error.to_string(),
                Err(error) => error.to_string(),
            };
        reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, failure)
    }
}

/// Answers a request for a path that needs the database.
fn query(database: &Database, counters: &Counters, path: &str) -> Result<Response<String>, Error> {
    let now = Utc::now();
    let status = || Status::read(database, now);
    let found = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "metrics"] => {
            let text = metrics::render(&status()?, counters);
            Some(reply(StatusCode::OK, metrics::CONTENT_TYPE, text))
        }
        ["", "api", "status"] => Some(json(&status()?)?),
        ["", "api", "series", stream, seconds] => match (stream.parse(), seconds.parse()) {
            (Ok(stream), Ok(seconds)) => {
                Some(json(&Series::read(database, stream, now, seconds)?)?)
            }
            _ => None,
        },
        _ => None,
    };
    let help = "not found; try /, /api/status or /metrics\n";
    Ok(found.unwrap_or_else(|| reply(StatusCode::NOT_FOUND, TEXT, help.into())))
}

fn json(value: &impl Serialize) -> std::io::Result<Response<String>> {
    Ok(reply(
        StatusCode::OK,
        "application/json",
        serde_json::to_string(value)?,
    ))
}

fn reply(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, "default-src 'self'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
