//! Tenants and their tokens.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wisk_engine::FaultCode;

use super::error::{StoreError, StoreResult};
use super::pool::Store;
use super::prepared::PreparedQuery;
use super::sql::{json_documents, json_without_nul, params};
use crate::error_code::ErrorCode;

/// Exists from the start, and owns everything on a cluster with no token.
pub const DEFAULT_TENANT: &str = "default";

/// What a request's token allows.
pub(crate) enum TokenAccess {
    Tenant(String),
    Operator,
    /// No token has ever been made.
    Open,
    Denied,
}

/// Whom a token belongs to.
#[derive(Clone, Copy)]
pub enum TokenHolder<'a> {
    Tenant(&'a str),
    Operator,
}

impl<'a> TokenHolder<'a> {
    fn tenant(self) -> Option<&'a str> {
        match self {
            Self::Tenant(name) => Some(name),
            Self::Operator => None,
        }
    }
}

/// Changes to a tenant's ceilings. `None` leaves one as it is, and `Some(None)` lifts it.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CeilingChanges {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<Option<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_slots: Option<Option<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_queued: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_module_mb: Option<Option<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_file_mb: Option<Option<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_scratch_mb: Option<Option<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_request_rate: Option<Option<i32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub max_running: Option<i32>,
    pub max_slots: Option<i32>,
    pub max_queued: i32,
    pub max_priority: i32,
    pub max_module_mb: Option<i32>,
    pub max_file_mb: Option<i32>,
    pub max_scratch_mb: Option<i32>,
    pub max_request_rate: Option<i32>,
    /// The number of its tokens that are not revoked.
    pub tokens: i64,
}

fn tenant_not_found(name: &str) -> StoreError {
    StoreError::refused(404, FaultCode::NotFound, format!("there is no tenant `{name}`"))
}

impl Store {
    /// Also returns the tenant's ceiling on requests a second, if it has one.
    pub(crate) async fn access(
        &self,
        token: Option<&str>,
    ) -> StoreResult<(TokenAccess, Option<u32>)> {
        let sql = "select k.id is not null as is_valid, k.tenant, exists (select from wisk.tokens) as is_closed,
                (select max_request_rate from wisk.tenants where name = coalesce(k.tenant, 'default')) as rate
            from (select) request left join wisk.tokens k on sha256 = $1 and revoked_at is null";
        let hash = token.map(Sha256::digest);
        let hash = hash.as_ref().map(|hash| &hash[..]);
        let rows =
            self.query_prepared(PreparedQuery { name: "access", sql }, params![hash]).await?;
        let row = rows.first().ok_or_else(|| StoreError::Failed("no row".to_owned()))?;
        let rate = row.get::<_, Option<i32>>("rate").map(i32::cast_unsigned);
        Ok(match (row.get("is_valid"), row.get("tenant"), row.get("is_closed")) {
            (true, Some(tenant), _) => (TokenAccess::Tenant(tenant), rate),
            (true, None, _) => (TokenAccess::Operator, None),
            (false, _, true) => (TokenAccess::Denied, None),
            (false, _, false) => (TokenAccess::Open, rate),
        })
    }

    pub(crate) async fn file_ceiling_mb(&self, tenant: &str) -> StoreResult<Option<u64>> {
        let sql = "select max_file_mb::bigint from wisk.tenants where name = $1";
        Ok(self
            .query_one(sql, params![tenant])
            .await?
            .get::<_, Option<i64>>(0)
            .map(i64::cast_unsigned))
    }

    pub async fn has_tokens(&self) -> StoreResult<bool> {
        Ok(self.query_opt("select from wisk.tokens limit 1", &[]).await?.is_some())
    }

    pub(crate) async fn has_tenant(&self, name: &str) -> StoreResult<bool> {
        Ok(self
            .query_opt("select from wisk.tenants where name = $1", params![name])
            .await?
            .is_some())
    }

    /// Also accepts a tenant that exists but has no live token, such as `default` on a new cluster.
    pub async fn create_tenant(&self, name: &str) -> StoreResult<()> {
        let sql = "select $1 ~ '^[a-z0-9][a-z0-9_-]{0,62}$',
            exists (select from wisk.tokens where tenant = $1 and revoked_at is null)";
        let checks = self.query_one(sql, params![name]).await?;
        if !checks.get::<_, bool>(0) {
            let rule = "a tenant's name has up to 63 lower-case letters, digits, `-` and `_`, \
                        and starts with a letter or a digit";
            return Err(StoreError::refused(422, ErrorCode::InvalidRequest, rule));
        }
        if checks.get(1) {
            let message = format!(
                "tenant `{name}` exists; `wisk tenant token {name}` gives it another token"
            );
            return Err(StoreError::refused(409, ErrorCode::TenantExists, message));
        }
        let sql = "insert into wisk.tenants (name) values ($1) on conflict do nothing";
        self.query(sql, params![name]).await.map(drop)
    }

    pub async fn set_ceilings(&self, name: &str, ceilings: CeilingChanges) -> StoreResult<()> {
        let columns = "max_running, max_slots, max_queued, max_priority, \
            max_module_mb, max_file_mb, max_scratch_mb, max_request_rate";
        let sql = &format!(
            "update wisk.tenants t set ({columns}) = (select {columns} from jsonb_populate_record(t, $2::jsonb))
            where name = $1 returning name"
        );
        let params = params![name, json_without_nul(&ceilings)];
        self.query_opt(sql, params).await?.map(drop).ok_or_else(|| tenant_not_found(name))
    }

    pub async fn tenants(&self) -> StoreResult<Vec<Tenant>> {
        let sql = "select to_json(t) as document from (
            select *, (select count(*) from wisk.tokens where tenant = name and revoked_at is null) as tokens
            from wisk.tenants) t order by name";
        json_documents(self.query(sql, &[]).await?)
    }

    /// Only the token's hash is stored. A token has 256 random bits, so a fast hash is enough.
    pub async fn issue_token(&self, holder: TokenHolder<'_>) -> StoreResult<String> {
        self.require_holder_exists(holder).await?;
        let token = format!("wisk_{}", hex::encode(rand::random::<[u8; 32]>()));
        let sql = "insert into wisk.tokens (sha256, tenant) values ($1, $2)";
        self.query(sql, params![&Sha256::digest(&token)[..], holder.tenant()]).await?;
        Ok(token)
    }

    /// Returns how many it revoked.
    pub async fn revoke_tokens(
        &self,
        holder: TokenHolder<'_>,
        keep_newest: bool,
    ) -> StoreResult<usize> {
        self.require_holder_exists(holder).await?;
        let sql = "update wisk.tokens set revoked_at = now() where id in (
            select id from wisk.tokens where tenant is not distinct from $1 and revoked_at is null
            order by id desc offset $2) returning id";
        Ok(self.query(sql, params![holder.tenant(), i64::from(keep_newest)]).await?.len())
    }

    async fn require_holder_exists(&self, holder: TokenHolder<'_>) -> StoreResult<()> {
        match holder {
            TokenHolder::Tenant(name) if !self.has_tenant(name).await? => {
                Err(tenant_not_found(name))
            }
            _ => Ok(()),
        }
    }
}
