ALTER TABLE pgcontext._retrievers ADD orphaned_from text[];
