task: none
