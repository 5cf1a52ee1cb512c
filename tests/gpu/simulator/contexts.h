// Each device has one context, its primary one. Each thread has a stack of them, at first empty.
#pragma once

struct Context;

Context *primary_context(int device);
Context *current_context();
// The runtime follows the driver's context, so a context left behind moves MXNet's work.
int current_device();

void push_context(Context *context);
Context *pop_context();
// Replaces the top of the stack. Null pops it.
void set_context(Context *context);
