//! The gRPC service, written out so that the build needs no `protoc`.

mod traffic;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use fl_core::{Error, Result};
use prost::bytes::Bytes;
use tokio::runtime::Runtime;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::{ReceiverStream, TcpListenerStream};
use tonic::codegen::http::{self, uri::PathAndQuery};
use tonic::codegen::{BoxFuture, BoxStream, Service};
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use traffic::Counted;
pub use traffic::Traffic;

use crate::access::{Door, Key};
use crate::protocol::VERSION;

const JOIN: &str = "/fl.Federation/Join";
const STATUS: &str = "/fl.Federation/Status";

/// The most bytes of a body in one frame. A connection buffers a few of them.
pub const CHUNK: usize = 64 << 10;
const FRAME_LIMIT: usize = 1 << 20;
const STATUS_LIMIT: usize = 64 << 20;
/// HTTP/2's window, which bounds the speed of a link with a long round trip.
const WINDOW: u32 = 4 << 20;
/// The longest wait for a connection and the first answer on it.
pub const HANDSHAKE: Duration = Duration::from_secs(20);

/// The one protobuf message of the service.
#[derive(prost::Message)]
pub struct Frame {
    /// Only in a message's first frame.
    #[prost(bytes = "bytes", tag = "1")]
    pub head: Bytes,
    /// In its first frame, the length of its whole body.
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub chunk: Bytes,
}

/// Threads for sockets, apart from those that train, so that heartbeats go on meanwhile.
pub fn runtime(threads: usize) -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let built = builder.worker_threads(threads).enable_all().build();
    built.map_err(|cause| Error::failed(format!("cannot start the network's threads: {cause}")))
}

/// The innermost cause of an error, which is the one that says something.
pub fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |it| it.source()).last();
    match last.unwrap_or(error).downcast_ref::<Status>() {
        Some(status) => status.message().into(),
        None => last.unwrap_or(error).to_string(),
    }
}

/// Who has passed the [`Door`].
pub struct Caller {
    pub address: String,
    /// The clients that its token is good for, if it names any.
    pub allowed: Option<crate::Clients>,
}

/// What answers the service's two calls.
pub trait Handler: Send + Sync + 'static {
    fn join(self: Arc<Self>, caller: Caller, frames: Streaming<Frame>) -> ReceiverStream<Frame>;
    fn status(&self) -> crate::Status;
}

struct Federation<H>(Arc<H>, Arc<Door>);

impl<H> Clone for Federation<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

/// Refuses another version.
fn check_version(theirs: Option<&str>) -> Result<(), Status> {
    match theirs.unwrap_or("?") {
        VERSION => Ok(()),
        theirs => Err(Status::failed_precondition(format!(
            "it runs fl {VERSION} and this is fl {theirs}; install the same version on both"
        ))),
    }
}

impl<H: Handler> Federation<H> {
    /// Goes by the headers alone, so that nothing of a stranger's is read.
    fn admit<B>(&self, request: &http::Request<B>) -> Result<Option<crate::Clients>, Status> {
        let header = |name| request.headers().get(name).and_then(|it| it.to_str().ok());
        let token = header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        let Some(allowed) = self.1.admit(token) else {
            tracing::warn!("refused a caller whose token is wrong or missing");
            return Err(Status::unauthenticated("the token is wrong or missing"));
        };
        check_version(header("fl-version"))?;
        Ok(allowed)
    }
}

impl<H: Handler> Service<http::Request<tonic::body::Body>> for Federation<H> {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let (admitted, handler) = (self.admit(&request), self.0.clone());
        let grpc = tonic::server::Grpc::new(ProstCodec::<Frame, Frame>::default());
        let mut grpc = grpc.max_decoding_message_size(FRAME_LIMIT);
        Box::pin(async move {
            Ok(match (admitted, request.uri().path()) {
                (Err(status), _) => status.into_http(),
                (Ok(allowed), JOIN) => grpc.streaming(Joining(handler, allowed), request).await,
                (Ok(_), STATUS) => grpc.unary(Asking(handler), request).await,
                _ => Status::unimplemented("there is no such call").into_http(),
            })
        })
    }
}

type Answered<T> = std::future::Ready<Result<Response<T>, Status>>;

struct Joining<H>(Arc<H>, Option<crate::Clients>);

impl<H: Handler> tonic::server::StreamingService<Frame> for Joining<H> {
    type Response = Frame;
    type ResponseStream = BoxStream<Frame>;
    type Future = Answered<BoxStream<Frame>>;

    fn call(&mut self, request: Request<Streaming<Frame>>) -> Self::Future {
        let caller = Caller {
            address: (request.remote_addr()).map_or("?".into(), |it| it.to_string()),
            allowed: self.1.take(),
        };
        let frames = self.0.clone().join(caller, request.into_inner());
        std::future::ready(Ok(Response::new(Box::pin(frames.map(Ok)))))
    }
}

struct Asking<H>(Arc<H>);

impl<H: Handler> tonic::server::UnaryService<Frame> for Asking<H> {
    type Response = Frame;
    type Future = Answered<Frame>;

    fn call(&mut self, _: Request<Frame>) -> Self::Future {
        let json = serde_json::to_vec(&self.0.status());
        let frame = json.map(|json| Frame {
            chunk: json.into(),
            ..Frame::default()
        });
        let frame = frame.map_err(|cause| Status::internal(cause.to_string()));
        std::future::ready(frame.map(Response::new))
    }
}

/// A server that has passed its checks and holds its port.
pub struct Listener {
    socket: std::net::TcpListener,
    server: Server,
    door: Door,
    pub address: std::net::SocketAddr,
}

impl Listener {
    pub fn bind(listen: &crate::Listen) -> Result<Self> {
        let (address, mut door) = listen.check()?;
        let mut server = Server::builder()
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(2 * CHUNK as u32)
            .max_concurrent_streams(4);
        let scheme = if door.tls.is_some() { "https" } else { "http" };
        if let Some(tls) = door.tls.take() {
            let unusable = |cause| Error::input(cause_of(&cause)).at("--tls-cert and --tls-key");
            server = server
                .tls_config(tls.timeout(HANDSHAKE))
                .map_err(unusable)?;
        }
        let refused = |cause| Error::input(format!("cannot listen on {address}: {cause}"));
        let socket = std::net::TcpListener::bind(address).map_err(refused)?;
        socket.set_nonblocking(true).map_err(refused)?;
        let address = socket.local_addr().map_err(refused)?;
        tracing::info!("listening on {scheme}://{address}");
        Ok(Self {
            socket,
            server,
            door,
            address,
        })
    }

    /// Answers calls for as long as `runtime` lasts.
    pub fn serve(self, runtime: &Runtime, handler: Arc<impl Handler>) -> Result<Arc<Traffic>> {
        let _entered = runtime.enter();
        let socket = tokio::net::TcpListener::from_std(self.socket).map_err(Error::failed)?;
        let traffic = Arc::<Traffic>::default();
        let counter = traffic.clone();
        let incoming = TcpListenerStream::new(socket).map(move |stream| {
            let stream = stream?;
            stream.set_nodelay(true)?;
            io::Result::Ok(Counted(stream, counter.clone()))
        });
        let service = Federation(handler, Arc::new(self.door));
        runtime.spawn(async move {
            if let Err(cause) = self.server.serve_with_incoming(service, incoming).await {
                tracing::warn!("no longer listening: {}", cause_of(&cause));
            }
        });
        Ok(traffic)
    }
}

/// Why a call did not go through.
pub enum Failure {
    /// Trying again would not help.
    Refused(String),
    Unreachable(String),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated | Code::FailedPrecondition => {
                Self::Refused(status.message().into())
            }
            Code::Unimplemented => Self::Refused("it is not a coordinator of fl".into()),
            _ => Self::Unreachable(cause_of(&status)),
        }
    }
}

/// A coordinator to call.
pub struct Peer {
    endpoint: Endpoint,
    key: Key,
}

impl Peer {
    pub fn new(dial: &crate::Dial) -> Result<Self> {
        let (endpoint, key) = dial.check()?;
        let endpoint = endpoint
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(2 * CHUNK as u32);
        Ok(Self { endpoint, key })
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let headers = request.metadata_mut();
        headers.insert(
            "fl-version",
            tonic::metadata::MetadataValue::from_static(VERSION),
        );
        if let Some(token) = &self.key {
            headers.insert("authorization", token.clone());
        }
        request
    }

    async fn connect(&self, limit: usize) -> Result<tonic::client::Grpc<Channel>, Failure> {
        let failure = |cause| match cause_of(&cause) {
            // rustls's error reaches here only as text inside an `io::Error`.
            cause if cause.contains("invalid peer certificate") => Failure::Refused(cause),
            cause => Failure::Unreachable(cause),
        };
        let channel = self.endpoint.connect().await.map_err(failure)?;
        let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(limit);
        grpc.ready().await.map_err(failure)?;
        Ok(grpc)
    }

    pub async fn join(&self, frames: ReceiverStream<Frame>) -> Result<Streaming<Frame>, Failure> {
        promptly(async {
            let (mut grpc, path) = (
                self.connect(FRAME_LIMIT).await?,
                PathAndQuery::from_static(JOIN),
            );
            let call = grpc.streaming(self.request(frames), path, ProstCodec::default());
            Ok(call.await?.into_inner())
        })
        .await
    }

    /// The status, as JSON.
    pub async fn status(&self) -> Result<Bytes, Failure> {
        promptly(async {
            let mut grpc = self.connect(STATUS_LIMIT).await?;
            let (path, codec) = (
                PathAndQuery::from_static(STATUS),
                ProstCodec::<_, Frame>::default(),
            );
            let call = grpc.unary(self.request(Frame::default()), path, codec);
            Ok(call.await?.into_inner().chunk)
        })
        .await
    }
}

async fn promptly<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Err(Failure::Unreachable(format!("no answer in {HANDSHAKE:?}")));
    (tokio::time::timeout(HANDSHAKE, call).await).unwrap_or_else(late)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_is_refused_for_good_with_both_versions_named() {
        assert!(check_version(Some(VERSION)).is_ok());
        let refusal = check_version(Some("9.9.9 (protocol 7)")).map_err(Failure::from);
        let Err(Failure::Refused(cause)) = refusal else {
            panic!("it was not refused");
        };
        assert!(
            cause.contains(VERSION) && cause.contains("9.9.9"),
            "{cause}"
        );
    }
}
