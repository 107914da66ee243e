//! Sending fewer requests at once while a store says that they are too many.
//!
//! The client sends a refused request again by itself, so this sits below it and sees every attempt. As in TCP, a
//! refusal halves the number in flight, and each round of answers without one adds one more.

use std::sync::Mutex;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use tokio::sync::Notify;

use crate::resources::lock;

/// Too Many Requests, and the Service Unavailable that S3 calls Slow Down.
const REFUSALS: [u16; 2] = [429, 503];

#[derive(Debug)]
pub(super) struct ThrottledConnector;

impl HttpConnector for ThrottledConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        let pace = Pace { allowed: f64::INFINITY, in_flight: 0, cuts: 0 };
        Ok(HttpClient::new(Throttled { client, pace: Mutex::new(pace), answered: Notify::new() }))
    }
}

#[derive(Debug)]
struct Throttled {
    client: HttpClient,
    pace: Mutex<Pace>,
    answered: Notify,
}

#[derive(Debug)]
struct Pace {
    allowed: f64,
    in_flight: u32,
    /// How often `allowed` has been halved.
    cuts: u64,
}

/// A request that counts as in flight until this is dropped.
struct InFlight<'a> {
    service: &'a Throttled,
    cuts_before: u64,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(&self.service.pace).in_flight -= 1;
        self.service.answered.notify_waiters();
    }
}

impl Throttled {
    fn try_start(&self) -> Option<InFlight<'_>> {
        let mut pace = lock(&self.pace);
        if f64::from(pace.in_flight + 1) > pace.allowed {
            return None;
        }
        pace.in_flight += 1;
        Some(InFlight { service: self, cuts_before: pace.cuts })
    }
}

#[async_trait]
impl HttpService for Throttled {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let in_flight = loop {
            let answered = self.answered.notified();
            match self.try_start() {
                Some(in_flight) => break in_flight,
                None => answered.await,
            }
        };
        let response = self.client.execute(request).await?;
        let mut pace = lock(&self.pace);
        if !REFUSALS.contains(&response.status().as_u16()) {
            pace.allowed += 1.0 / pace.allowed;
        } else if pace.cuts == in_flight.cuts_before {
            // The requests that were sent before this cut say nothing about the new pace.
            pace.cuts += 1;
            pace.allowed = (pace.allowed.min(f64::from(pace.in_flight)) / 2.0).max(1.0);
            tracing::debug!(requests = pace.allowed as u32, "the store asks for fewer requests at once");
        }
        drop(pace);
        Ok(response)
    }
}
