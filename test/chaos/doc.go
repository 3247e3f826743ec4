// Package chaos is the fault suite. Writers commit numbered events through outbox, broker and
// consumer while a seeded schedule does damage, and package checker judges what is left.
// docs/chaos.md has the method.
package chaos
