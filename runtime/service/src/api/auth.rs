//! Decides whom a request comes from.

use std::net::IpAddr;
use std::time::Instant;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use url::{Host, Url};
use wisk_data::Roots;

use super::error::{ApiError, ApiResult};
use super::state::AppState;
use crate::error_code::ErrorCode;
use crate::store::{DEFAULT_TENANT, StoreError, TenantScope, TokenAccess};
use crate::wire::{Identity, TENANT_HEADER};

/// Who is asking. An extractor for every handler behind [`authenticate`].
#[derive(Clone)]
pub struct ApiCaller {
    pub identity: Identity,
    /// An operator who named no tenant sees every tenant's jobs.
    sees_all_jobs: bool,
    all_roots: Roots,
}

impl ApiCaller {
    /// The tenant that owns whatever the request creates.
    pub fn tenant(&self) -> &str {
        &self.identity.tenant
    }

    /// The data roots as the caller's tenant may see them. Their methods block.
    pub fn roots(&self) -> ApiResult<Roots> {
        self.all_roots.for_tenant(self.tenant()).map_err(ApiError::internal)
    }

    pub(super) fn scope(&self) -> TenantScope<'_> {
        TenantScope((!self.sees_all_jobs).then(|| self.tenant()))
    }
}

impl<S: Sync> FromRequestParts<S> for ApiCaller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parts.extensions.remove().ok_or_else(|| ApiError::internal("a route lacks authentication"))
    }
}

/// Asks Postgres every time, so that a revocation holds on all workers at once.
pub(super) async fn authenticate(
    State(state): State<AppState>,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    if state.worker.database_health.is_hung() {
        return Err(StoreError::TimedOut.into());
    }
    let headers = request.headers();
    let token = token(headers);
    let (access, max_rate) = state.store.access(token.as_deref()).await?;
    let (own_tenant, operator, open) = match access {
        TokenAccess::Tenant(tenant) => (tenant, false, false),
        TokenAccess::Operator => (DEFAULT_TENANT.to_owned(), true, false),
        TokenAccess::Open if state.config.listen.ip().is_loopback() => {
            require_local(headers)?;
            (DEFAULT_TENANT.to_owned(), false, true)
        }
        TokenAccess::Open | TokenAccess::Denied => return Err(unauthorized(token.is_some())),
    };
    if let Some(rate) = max_rate
        && !state.rate_limiter.allows(&own_tenant, rate, Instant::now())
    {
        let message =
            format!("tenant `{own_tenant}` may make {rate} requests a second to each worker");
        return Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            ErrorCode::TooManyRequests,
            message,
        ));
    }
    let named = header_text(headers, TENANT_HEADER);
    let tenant = match named {
        None => own_tenant,
        Some(name) if name == own_tenant || operator && state.store.has_tenant(name).await? => {
            name.to_owned()
        }
        Some(name) => return Err(ApiError::not_found(format!("there is no tenant `{name}`"))),
    };
    let caller = ApiCaller {
        identity: Identity { tenant, operator, open },
        sees_all_jobs: operator && named.is_none(),
        all_roots: state.roots.clone(),
    };
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

/// A bearer token, or the password of basic authentication with any user name.
fn token(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) =
        header_text(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.trim().to_owned());
    }
    // A browser that has once been given a password adds it to the requests of any site's pages.
    let is_from_browser = headers.contains_key("origin") || headers.contains_key("sec-fetch-site");
    if !scheme.eq_ignore_ascii_case("basic") || is_from_browser {
        return None;
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
    Some(pair.split_once(':')?.1.to_owned())
}

fn unauthorized(has_token: bool) -> ApiError {
    let message = if has_token {
        "the token is unknown or was revoked"
    } else {
        "this cluster needs a token: send `Authorization: Bearer TOKEN`, set WISK_TOKEN, \
         or give it as the password of basic authentication"
    };
    ApiError::new(StatusCode::UNAUTHORIZED, ErrorCode::Unauthorized, message)
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // A value that is not ASCII must fail each check, not pass as absent.
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// On a cluster with no token, only this machine's programs and wisk's own page may call. The check
/// of `Host` refuses a page whose DNS name was rebound to loopback.
fn require_local(headers: &HeaderMap) -> ApiResult<()> {
    let host = header_text(headers, "host");
    let is_loopback = |address: &str| {
        address.trim().parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    };
    let is_forwarded_from_remote = headers
        .get_all("x-forwarded-for")
        .iter()
        .any(|list| !list.to_str().is_ok_and(|list| list.split(',').all(is_loopback)));
    let (code, refused) = if is_forwarded_from_remote || !host.is_none_or(is_loopback_authority) {
        (ErrorCode::LoopbackOnly, "requests from, or addressed to, anything but loopback")
    } else if header_text(headers, "origin")
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| Some(from) != host))
        || header_text(headers, "sec-fetch-site")
            .is_some_and(|site| !["same-origin", "none"].contains(&site))
    {
        (ErrorCode::CrossOrigin, "requests from other web pages")
    } else {
        return Ok(());
    };
    let message =
        format!("a cluster with no token refuses {refused}; make one with `wisk tenant create`");
    Err(ApiError::new(StatusCode::FORBIDDEN, code, message))
}

fn is_loopback_authority(authority: &str) -> bool {
    Url::parse(&format!("http://{authority}")).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    })
}
