//! Sending a request again on answers that S3 means as "later", and that `object_store` gives up on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use tokio::time::{Instant, sleep};

pub(super) const THROTTLED: &str = "the server asked to slow down for a whole minute (SlowDown)";

/// It counts the requests that it has sent again.
#[derive(Debug)]
pub(super) struct Connector(pub(super) Arc<AtomicU64>);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Patient(ReqwestConnector::default().connect(options)?, self.0.clone())))
    }
}

#[derive(Debug)]
struct Patient(HttpClient, Arc<AtomicU64>);

impl Patient {
    const PATIENCE: Duration = Duration::from_secs(60);
    const MAX_TRIES: u32 = 6;
}

#[async_trait::async_trait]
impl HttpService for Patient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (start, mut tries) = (Instant::now(), 0);
        loop {
            let response = self.0.execute(request.clone()).await?;
            let status = response.status().as_u16();
            if !matches!(status, 400 | 409 | 429 | 503) {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            let body = body.bytes().await?;
            let says = |code| String::from_utf8_lossy(&body).contains(&format!("<Code>{code}"));
            let is_throttled = status == 429 || status == 503 && says("SlowDown");
            // An upload that stalled, or a conditional put that met another on its way.
            let is_passing = says("RequestTimeout<")
                || status == 409 && request.headers().contains_key("if-none-match");
            tries += 1;
            if is_throttled && start.elapsed() >= Self::PATIENCE {
                return Err(HttpError::new_boxed(HttpErrorKind::Unknown, THROTTLED.into()));
            } else if !is_throttled && (!is_passing || tries > Self::MAX_TRIES) {
                return Ok(HttpResponse::from_parts(head, body.into()));
            }
            self.1.fetch_add(1, Ordering::Relaxed);
            let longest = 50 << tries.min(7);
            sleep(Duration::from_millis(fastrand::u64(longest / 2..longest))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server that is throttled for this long.
    #[derive(Debug)]
    struct Throttled(Instant);

    #[async_trait::async_trait]
    impl HttpService for Throttled {
        async fn call(&self, _: HttpRequest) -> Result<HttpResponse, HttpError> {
            let mut response = HttpResponse::new(String::from("<Code>SlowDown</Code>").into());
            *response.status_mut() =
                if Instant::now() < self.0 { 503 } else { 200 }.try_into().unwrap();
            Ok(response)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slowing_down_is_ridden_out_for_a_minute_and_no_longer() {
        for (seconds, succeeds) in [(59, true), (70, false)] {
            let server = Throttled(Instant::now() + Duration::from_secs(seconds));
            let client = Patient(HttpClient::new(server), Arc::default());
            let answer = client.call(HttpRequest::new(String::new().into())).await;
            assert_eq!(answer.is_ok_and(|response| response.status() == 200), succeeds);
        }
    }
}
