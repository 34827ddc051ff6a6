//! gRPC calls to one switch, each with a deadline.

use crate::error::Doing;
use crate::liveness::{while_alive, within};
use crate::{Address, Error, Options, Result, Tls};
use futures_util::{Stream, stream};
use prost::Message;
use std::error::Error as _;
use std::path::Path;
use std::time::Duration;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

#[derive(Clone)]
pub(super) struct Rpc {
    channel: Channel,
    pub switch: String,
    pub device_id: u64,
    pub timeout: Duration,
}

/// What the switch said to a call that reached it.
pub(super) type Answer<T> = Result<T, Status>;

impl Rpc {
    pub(super) async fn connect(address: &Address, options: &Options) -> Result<Self> {
        let switch = address.to_string();
        let failed = |cause: tonic::transport::Error| {
            Error::Connection(format!("cannot connect to the switch at {switch}: {}", root_cause(&cause)))
        };
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", address.authority()))
            .map_err(failed)?
            // A failed batch has one status per update, all in one trailer.
            .http2_max_header_list_size(4 << 20);
        if let Some(tls) = &options.tls {
            endpoint = endpoint.tls_config(tls_config(tls)?.domain_name(&address.host)).map_err(|cause| {
                Error::Invalid(format!("cannot use the TLS certificate and key: {}", root_cause(&cause)))
            })?;
        }
        let channel = within(options.timeout, &switch, async { endpoint.connect().await.map_err(failed) }).await?;
        let rpc = Self { channel, switch, device_id: options.device_id, timeout: options.timeout };
        rpc.ping().await.map_err(|error| {
            Error::Connection(format!("{error}. Check that this is a P4Runtime port, and which TLS settings it wants"))
        })?;
        Ok(rpc)
    }

    /// HTTP/2 pings would be cheaper, but a gRPC server hangs up on a client that sends them often.
    pub(super) async fn ping(&self) -> Result<()> {
        let call = async { self.reached(self.collect::<(), ()>("Capabilities", ()).await) };
        match within(self.timeout, &self.switch, call).await? {
            Err(status) if status.code() != Code::Unimplemented => Err(self.refused(&status)),
            _ => Ok(()),
        }
    }

    /// Gives all the responses: one, unless the method streams them.
    pub(super) async fn call<Q, R>(&self, method: &str, request: Q) -> Result<Answer<Vec<R>>>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let call = async { self.reached(self.collect(method, request).await) };
        while_alive(&self.switch, call, || self.ping()).await
    }

    async fn collect<Q, R>(&self, method: &str, request: Q) -> Answer<Vec<R>>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let mut stream = self.open(method, stream::iter([request])).await?;
        let mut responses = Vec::new();
        while let Some(response) = stream.message().await? {
            responses.push(response);
        }
        Ok(responses)
    }

    /// Has no deadline of its own.
    pub(super) async fn open<Q, R>(
        &self,
        method: &str,
        requests: impl Stream<Item = Q> + Send + 'static,
    ) -> Answer<Streaming<R>>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let path = PathAndQuery::try_from(format!("/p4.v1.P4Runtime/{method}")).expect("method names are plain words");
        // A whole table comes back as one message.
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(1 << 30);
        client.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
        Ok(client.streaming(Request::new(requests), path, ProstCodec::default()).await?.into_inner())
    }

    /// Tells a failure of the transport from an answer.
    pub(super) fn reached<T>(&self, answer: Answer<T>) -> Result<Answer<T>> {
        match answer {
            Err(status)
                if status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::Cancelled) =>
            {
                let cause = status.source().map_or_else(|| status.message().into(), root_cause);
                Err(Error::Connection(format!("lost the connection to the switch at {}: {cause}", self.switch)))
            }
            answer => Ok(answer),
        }
    }

    pub(super) fn refused(&self, status: &Status) -> Error {
        Error::Refused(format!("the switch at {} answered {:?}: {}", self.switch, status.code(), status.message()))
    }
}

fn tls_config(tls: &Tls) -> Result<ClientTlsConfig> {
    let read = |path: &Path| {
        let pem = std::fs::read(path).doing(&format!("read {}", path.display()))?;
        if !String::from_utf8_lossy(&pem).contains("-----BEGIN ") {
            return Err(Error::Invalid(format!("{} is not a PEM file", path.display())));
        }
        Ok(pem)
    };
    let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&tls.ca)?));
    match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => Ok(config.identity(Identity::from_pem(read(cert)?, read(key)?))),
        (None, None) => Ok(config),
        _ => Err(Error::Invalid("a TLS client certificate and its key must be given together".into())),
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
