//! Dialling out through the HTTP proxy that `HTTPS_PROXY` names.

use fl_core::{Error, Result};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::codegen::Service;
use tonic::codegen::http::Uri;

use super::{Failure, cause_of};
use crate::access::is_loopback;

pub struct Proxy(Intercept);

/// The value of an environment variable, which may be spelt in lower case.
fn variable(name: &str) -> String {
    let values = [name, &name.to_lowercase()].map(std::env::var_os);
    let value = values.into_iter().flatten().find(|it| !it.is_empty());
    value.unwrap_or_default().to_string_lossy().trim().into()
}

impl Proxy {
    /// The proxy for `target`, if there is one. As in other gRPC clients, it serves `http` too.
    pub fn from_env(target: &Uri) -> Result<Option<Self>> {
        Self::choose(target, &variable("HTTPS_PROXY"), &variable("NO_PROXY"))
    }

    fn choose(target: &Uri, url: &str, exceptions: &str) -> Result<Option<Self>> {
        let intercept = |no: &str| Matcher::builder().all(url).no(no).build().intercept(target);
        let proxy = intercept("");
        // A proxy elsewhere cannot reach this machine's loopback, and none may see a plain token
        // that was allowed because it stays here.
        let can_carry = !is_loopback(target)
            || target.scheme_str() == Some("https")
                && proxy.as_ref().is_some_and(|it| is_loopback(it.uri()));
        let is_excepted = exceptions == "*" || proxy.is_some() && intercept(exceptions).is_none();
        if url.is_empty() || !can_carry || is_excepted {
            return Ok(None);
        }
        // The URL is not quoted, since it may hold a password.
        let cause = "expected an HTTP proxy, as in http://user:password@proxy.example.org:3128";
        let proxy = proxy.filter(|it| it.uri().scheme_str() == Some("http"));
        let proxy = proxy.ok_or_else(|| Error::input(cause).at("HTTPS_PROXY"))?;
        Ok(Some(Self(proxy)))
    }

    /// A connection to `target`, whose name the proxy resolves. TLS runs inside it, end to end.
    pub async fn tunnel(
        &self,
        tcp: HttpConnector,
        target: Uri,
    ) -> Result<TokioIo<TcpStream>, Failure> {
        let uri = self.0.uri();
        let mut tunnel = Tunnel::new(uri.clone(), tcp);
        if let Some(credentials) = self.0.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let (host, port) = (uri.host().unwrap_or("?"), uri.port_u16().unwrap_or(80));
        let proxy = format!("the proxy {host}:{port} (HTTPS_PROXY)");
        // hyper-util does not export the type of this error.
        (tunnel.call(target).await).map_err(|cause| match cause_of(&cause) {
            cause if cause.contains("authorization required") => {
                Failure::Misdirected(format!("{proxy} wants another user name or password"))
            }
            cause if cause.contains("unsuccessful") => {
                Failure::Unreachable(format!("{proxy} cannot or will not connect to it"))
            }
            cause => Failure::Unreachable(format!("{proxy}: {cause}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_serves_all_but_its_exceptions_and_loopback() {
        let (far, near) = ("http://me:hush@proxy.invalid:3128", "127.0.0.1:3128");
        for (target, url, exceptions, expected) in [
            ("https://fl.invalid:1", far, "", true),
            ("http://fl.invalid:1", far, "other.invalid", true),
            ("https://fl.invalid:1", "", "", false),
            ("https://a.fl.invalid:1", far, "x, .fl.invalid", false),
            ("https://10.1.2.3:1", far, "10.0.0.0/8", false),
            ("https://10.1.2.3:1", far, "*", false),
            ("https://localhost:1", far, "", false),
            ("https://localhost:1", near, "", true),
            ("http://[::1]:1", near, "", false),
            ("http://127.0.0.1:1", "not a URL", "", false),
        ] {
            let proxy = Proxy::choose(&target.parse().unwrap(), url, exceptions).unwrap();
            assert_eq!(proxy.is_some(), expected, "{target} {url} {exceptions}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_and_not_quoted() {
        for url in ["socks5://me:hush@a:1", "https://me:hush@a", "me:hush @a"] {
            let chosen = Proxy::choose(&Uri::from_static("https://fl.invalid"), url, "");
            let cause = chosen.err().expect(url).to_string();
            assert!(cause.starts_with("HTTPS_PROXY: ") && !cause.contains("hush"));
        }
    }
}
