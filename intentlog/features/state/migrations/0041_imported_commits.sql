-- A commit's hash covers its workspace's id, which an import changes. This is the id that it had
-- when it was hashed, and is null for a commit that was made in this deployment.
ALTER TABLE intentlog.state_commits ADD hashed_workspace integer;
