//! Tenants' secrets, which reach the store already encrypted.

use super::error::{StoreError, StoreResult};
use super::pool::Store;
use super::sql::{json_documents, params};
use crate::error_code::ErrorCode;
use crate::secret_keys::EncryptedSecret;
use crate::wire::Secret;

impl Store {
    pub(crate) async fn put_secret(
        &self,
        tenant: &str,
        name: &str,
        secret: &EncryptedSecret,
    ) -> StoreResult<Secret> {
        let params = params![tenant, name, secret.key_id, &secret.ciphertext[..]];
        let row = self.query_one("select wisk.put_secret($1, $2, $3, $4)", params).await?;
        Ok(Secret { name: name.to_owned(), updated_at: row.get(0) })
    }

    pub(crate) async fn secrets(&self, tenant: &str) -> StoreResult<Vec<Secret>> {
        let sql = "select json_build_object('name', name, 'updated_at', updated_at) as document
            from wisk.tenant_secrets where tenant = $1 order by name";
        json_documents(self.query(sql, params![tenant]).await?)
    }

    pub(crate) async fn delete_secret(&self, tenant: &str, name: &str) -> StoreResult<()> {
        let sql = "delete from wisk.tenant_secrets where tenant = $1 and name = $2 returning true";
        let absent = || {
            StoreError::refused(
                404,
                ErrorCode::SecretNotFound,
                format!("there is no secret `{name}`"),
            )
        };
        self.query_opt(sql, params![tenant, name]).await?.map(drop).ok_or_else(absent)
    }
}
